"""Implements the sandbox protocols on Docker. No other package imports the Docker SDK.

Start with backend.py and sandbox.py, which implement the protocols with the modules below.

Containers and commands:
    engine            connects to the engine, and removes this process's containers at the end.
    container         creates, starts and kills one container, and copies files in. download copies them out.
    owner             names containers after the process that made them.
    process           runs a command in a container, and watch holds that command to its deadline.
    stream, terminal  carry a command's input and output.
    space, measure    enforce the disk limit.
    usage, cgroup     measure CPU time and memory, and cpu_wait the time that is lost to neighbours.

Services:
    services          creates a sandbox's services, and keeps their logs.
    service_container runs one of them, for no longer than Airlock's process lives.
    networks          makes the private networks that connect them.
    service_volumes   makes the volumes that they share.

Images and volumes:
    images            names a task's image, and decides what must be built or pulled.
    image_build       builds that image, with the user and folders that image_layout plans.
    dockerfile        reads a task's Dockerfile, and dockerfile_build builds it with one of the builders.
    registry          pulls images, and platforms names the CPUs that they are for.
    build_container   runs build steps, with the proxies, mirrors and certificates of host_settings.
    base_image        builds Airlock's own image. With no registry, bootstrap and debian_mirror make it.
    snapshots         saves a container as an image.
    layer             makes an image without a commit, where a commit is slow. It reads the driver's files
                      with layer_folder or containerd_layer, and hands them to layer_load.
    image_store       imports and removes images.
    volumes           fills the volumes that hold agents.

The modules doctor and cleanup do the work of `airlock doctor` and `airlock clean`.
"""
