"""What an edit of a local plugin and `eve try` cost: the tutorial's plugin and spec, in a new process each time.

python edit_loop.py
"""

import json
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PAGE = Path(__file__).parents[2] / "docs/plugins.md"


def main():
    plugin, spec = re.findall(r"^```\w+\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)[:2]
    with TemporaryDirectory() as folder:
        (Path(folder) / "compare.toml").write_text(spec)
        for title, source in (("first try", plugin), ("after an edit", plugin.replace("> options", "> 0.9 * options"))):
            (Path(folder) / "ternary.py").write_text(source)
            command = ["try", "compare.toml", "--plugin", "ternary.py", "--store", "store", "--json"]
            wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            output = subprocess.check_output([sys.executable, "-m", "eve_runner.cli", *command], cwd=folder)
            wall, cpu = time.perf_counter() - wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
            print(f"{title}: {wall:.1f} s, {cpu:.1f} CPU s, {json.loads(output)['computed']} steps computed")


if __name__ == "__main__":
    main()
