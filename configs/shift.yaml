defaults:
  - shift_schema
  - common
