"""What `make gpu-all` needs beside the Makefile, which holds its steps and their time limits."""
