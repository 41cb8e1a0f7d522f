defaults:
  - evaluate_schema
  - common
