"""The rules that judge a call, and the parsing of shell commands that they rest on."""
