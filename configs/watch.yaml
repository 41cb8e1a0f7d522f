defaults:
  - watch_schema
  - common
