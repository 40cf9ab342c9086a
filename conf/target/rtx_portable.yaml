# One engine for every RTX GPU from the 30 series on, built on any machine.
backend: rtx
