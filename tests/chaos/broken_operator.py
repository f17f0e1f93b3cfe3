"""The operator with a fault put in on purpose: it forgets what its own jobs hold."""

from hpcjob_cli.main import run
from hpcjob_selector import ledger

if __name__ == "__main__":
    ledger.charge_bookings = lambda *_: None
    run()
