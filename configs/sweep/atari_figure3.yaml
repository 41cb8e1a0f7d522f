# @package _global_
# The paper's Figure 3, on the seven games that it names: rqiqn train +sweep=atari_figure3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: atari
      env.game: Alien,BattleZone,DoubleDunk,Frostbite,NameThisGame,Phoenix,Qbert
      agent: dqn,c51,qrdqn,iqn,rainbow,rqiqn
      seed: 0,1,2
