defaults:
  - calibrate_schema
  - common
