# @package _global_
# Bellemare, Dabney and Munos (2017).
agent:
  name: c51
  head: categorical
