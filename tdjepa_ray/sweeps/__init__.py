"""The sweep file: its syntax, its datasets and its grid."""
