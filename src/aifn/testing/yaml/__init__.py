"""Reading, writing and editing the YAML of case files, so that comments and layout survive."""
