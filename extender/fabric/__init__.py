"""GID selection and bandwidth analysis. Pure, apart from reading its input files."""
