"""Running a program: in cleartext, and on SEAL."""
