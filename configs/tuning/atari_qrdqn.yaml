# @package _global_
replay: {prioritized: true}
