# @package _global_
agent:
  dueling: false
  target_entropy: -3  # nothing is explored, and the critic should judge a nearly steady policy
network:
  head: []
