defaults:
  - report_schema
  - common
