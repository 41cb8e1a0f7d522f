# @package _global_
agent:
  radius: {measured: true}
