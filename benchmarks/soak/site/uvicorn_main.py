"""uvicorn's command, without its supervisor's health check.

A short check kills a frozen worker. A long one waits in full for a killed one, and replaces no worker meanwhile.
"""

import uvicorn
from uvicorn.supervisors.multiprocess import Process

if __name__ == "__main__":
    Process.ping = lambda self, timeout=0: True
    uvicorn.main()
