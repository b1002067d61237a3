"""Runs commands in isolated containers, and moves files and an agent's Changes in and out of them.

The rest of Airlock sees only the `Backend` and `Sandbox` protocols. The package `docker` implements them.

The boundary:
    protocols        defines Backend and Sandbox.
    model            defines the values that they take and return.
    services         starts a sandbox's services in order, and waits for them.
    backends         chooses the back end.
    capacity         decides when the engine has room for another trial.
    clock            defines Deadline, the time limit of a command.
    archive, sparse  read and write the tar streams that carry files.

A task's image:
    task_image       starts its sandboxes, and reads its workspace.
    manifest         lists the files of that workspace.
    ignored          says which of them are build products.
    probe            applies a known solution in an agent's place.

An agent's Changes, in the order in which a trial uses these modules:
    changes          defines them and their archive.
    collect          finds them in the agent's sandbox.
    submission       hands them to the grader, with a snapshot if it needs one.
    masked_changes   stores them without secrets, as snapshot_search keeps secrets out of stored snapshots.
    diff             shows them to people.
    apply            writes them into a fresh sandbox.
    export           writes them to a folder of the host.
"""
