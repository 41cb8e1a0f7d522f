defaults:
  - resume_schema
  - common
