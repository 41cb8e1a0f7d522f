defaults:
  - export_schema
  - common
