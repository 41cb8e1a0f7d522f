# @package _global_
# A task whose actions turn out to be continuous changes this by itself.
env: {continuous: false}
