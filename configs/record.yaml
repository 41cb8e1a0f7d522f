defaults:
  - record_schema
  - common
