# @package _global_
# The agent becomes an actor-critic, and the boat takes any thrust and rudder from -1 to 1.
env: {continuous: true}
