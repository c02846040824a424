"""`python -m synth ...` is the same as `synth ...`."""

from synth.commands import main

if __name__ == "__main__":
    main()
