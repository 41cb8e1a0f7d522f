# @package _global_
# Dabney, Ostrovski, Silver and Munos (2018).
agent:
  name: iqn
  head: implicit
  kappa: 1
