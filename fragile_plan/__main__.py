"""``python -m fragile_plan`` is the ``fragile-plan`` command."""

from fragile_plan.cli import main

if __name__ == "__main__":
    main(prog_name="fragile-plan")
