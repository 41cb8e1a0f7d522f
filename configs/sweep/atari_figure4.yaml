# @package _global_
# The paper's Figure 4: the check or Huber loss, and p = 2 or inf: rqiqn train +sweep=atari_figure4
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: atari
      env.game: Qbert
      agent: rqiqn,rqiqn_huber
      agent.p: 2,inf
      seed: 0,1,2
