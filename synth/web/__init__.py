"""The web UI of `synth paint` and its server. The server holds all state; the page renders it and sends edits."""
