# Later entries win: the agent, then the experiment, then that pair's own settings, if it has any.
# hydra_fixes.py adds the tuning of each experiment that this one inherits from.
defaults:
  - train_schema
  - common
  - env: usv
  - agent_keys
  - actions: discrete
  - agent: rqiqn
  - experiment: usv
  - optional tuning: ${experiment}_${agent}
  - objective: mean
  - _self_

hydra:
  help:
    template: |
      Usage: rqiqn train experiment=NAME agent=NAME objective=NAME key=value ... [--multirun] [--config-dir DIR]

      $APP_CONFIG_GROUPS
      Keys and their values, for the experiment and agent chosen:

      $CONFIG
