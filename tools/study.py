"""Test the papers' claims on peanut and beans. Run it where configs/ and data/ are.

python tools/study.py run                  train and score every cell that the table lacks
python tools/study.py run 'beans/*'        run only some cells; two commands can run at once
python tools/study.py claims               print the verdicts, from the table
python tools/study.py methods              print each method's scores, from the table
python tools/study.py ensembles FOLDER     print the tables of configs/studies/ensembles.yaml
python tools/study.py counts               count parameters at the papers' sizes
python tools/study.py loading              time a run from loading to its first prediction
"""

import typer
from claims.counts import counts, loading
from claims.ensembles import ensembles
from claims.measuring import run
from claims.ranking import methods
from claims.verdicts import claims

app = typer.Typer(help=__doc__, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (run, claims, methods, ensembles, counts, loading):
    app.command()(command)

if __name__ == "__main__":
    app()
