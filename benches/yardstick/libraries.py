"""The MPI libraries that the yardstick compares: how each builds a program, and launches it."""
import os
import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = HERE.parents[1] / "scripts"
PROGRAMS = Path(os.environ.get("YARDSTICK_CACHE", Path.home() / ".cache/yardstick"))
PEERS = ("openmpi5", "mpich", "intel")


def installed(mpi: str) -> Path | None:
    """Where scripts/install-mpi has put one of the PEERS."""
    found = subprocess.run([SCRIPTS / "install-mpi", "--if-present", mpi], stdout=subprocess.PIPE, text=True, check=False)
    return Path(found.stdout.rstrip("\n")) if found.returncode == 0 else None


@dataclass(frozen=True)
class Mpi:
    name: str
    compiler: tuple[str, ...]
    launch: tuple[str, ...]
    pinned: tuple[str, ...]
    crowded: tuple[str, ...]


@cache
def build(source: str, name: str, compiler: tuple[str, ...]) -> str:
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    program = f"{PROGRAMS}/{source}.{name}"
    subprocess.run([compiler[0], "-O2", f"{HERE}/{source}.c", "-o", program, *compiler[1:]], check=True,
                   env={**os.environ, "OMPI_CC": "cc", "MPICH_CC": "cc"})
    return program


@dataclass(frozen=True)
class Library:
    """One column of a table: an MPI with one way of moving messages."""
    name: str
    mpi: Mpi
    flags: tuple[str, ...] = ()

    @property
    def launch(self) -> list[str]:
        return [*self.mpi.launch, *self.flags]

    def program(self, source: str) -> str:
        return build(source, self.mpi.name, self.mpi.compiler)


def open_mpi(name: str, compiler: tuple[str, ...], mpirun: str) -> Mpi:
    return Mpi(name, compiler, (mpirun, "--allow-run-as-root"), ("--bind-to", "core"),
               ("--oversubscribe", "--bind-to", "none"))


DEBIANS_OPEN_MPI = open_mpi("ompi4", ("mpicc.openmpi",), "mpirun.openmpi")
DEBIANS_MPICH = Mpi("mpich4", ("mpicc.mpich", "-w"), ("mpiexec.hydra",), ("-bind-to", "core"), ())


def mca(**values: str) -> tuple[str, ...]:
    return tuple(word for name, value in values.items() for word in ("--mca", name, value))


def genv(**values: str) -> tuple[str, ...]:
    return tuple(word for name, value in values.items() for word in ("-genv", name, value))


def mpich5(root: Path) -> Mpi:
    compiler = (f"{root}/bin/mpicc", "-w", f"-Wl,-rpath,{root}/lib")
    return replace(DEBIANS_MPICH, name="mpich5", compiler=compiler, launch=(f"{root}/bin/mpiexec",))


def intel(root: Path) -> Mpi:
    compiler = ("cc", "-w", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lmpi")
    launch = ("env", f"I_MPI_ROOT={root}", f"PATH={root}/bin:{os.environ['PATH']}", f"LD_LIBRARY_PATH={root}/lib",
              f"{root}/bin/mpiexec")
    return Mpi("intel", compiler, launch, (), genv(I_MPI_PIN="0", I_MPI_THREAD_YIELD="2"))


def with_own_transport() -> list[Library]:
    """The MPIs of MPICH's family, on their built-in shared memory."""
    found = []
    if any(Path("/usr/include").glob("*/mpich")):
        found.append(Library("mpich4", DEBIANS_MPICH, genv(UCX_TLS="sm,self")))
    if root := installed("mpich"):
        found.append(Library("mpich5", mpich5(root), genv(UCX_TLS="sm,self")))
    if root := installed("intel"):
        found.append(Library("intel", intel(root), ("-launcher", "fork", *genv(I_MPI_FABRICS="shm"))))
    return found


def with_component(component: Path | None, between_hosts: bool) -> list[Library]:
    """tagwire under each Open MPI, and its peers."""
    ours, theirs = [], [Library("ompi4-ob1", DEBIANS_OPEN_MPI, mca(pml="ob1", btl="self,tcp" if between_hosts else "self,vader"))]
    if component:
        info = subprocess.check_output(["ompi_info", "--path", "pkglibdir", "--parsable"], text=True)
        path = f"{component}:{info.strip().rsplit(':', 1)[1]}"
        ours.append(Library("tagwire", DEBIANS_OPEN_MPI, mca(mca_base_component_path=path, pml="tagwire")))
    if between_hosts:
        return ours + theirs
    if root := installed("openmpi5"):
        mpi = open_mpi("ompi5", (f"{root}/bin/mpicc", f"-Wl,-rpath,{root}/lib"), f"{root}/bin/mpirun")
        if component and (folder := component.parent / "openmpi5").exists():
            flags = ("-x", f"OMPI_MCA_mca_base_component_path={folder}:{root}/lib/openmpi", *mca(pml="tagwire"))
            ours.append(Library("tagwire-5", mpi, flags))
        ucx = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", btl="self")
        theirs += [Library("ompi5-ob1", mpi, mca(pml="ob1", btl="self,sm")),
                   Library("ompi5-ucx", mpi, (*ucx, "-x", "UCX_TLS=sm,self"))]
    return ours + theirs + with_own_transport()


def with_provider(name: str, folder: Path, between_hosts: bool) -> list[Library]:
    """One MPI over tagwire's provider, over libfabric's own, and on one host by itself."""
    if not (root := installed(name)):
        return []
    rival = "tcp" if between_hosts else "shm"
    if name == "intel":
        mpi, own = intel(root), root / "lib"
        flags = (*(() if between_hosts else ("-launcher", "fork")), *genv(I_MPI_FABRICS="ofi"))
    else:
        mpi, own = mpich5(root), root / "lib/libfabric"
        flags = genv(MPIR_CVAR_CH4_NETMOD="ofi", MPIR_CVAR_NOLOCAL="1")
    # Both providers get what `tagwire mpirun` sets.
    flags += genv(**{f"MPIR_CVAR_CH4_OFI_ENABLE_{it}": "0" for it in ("PT2PT_NOPACK", "RMA", "ATOMICS")})
    flags += genv(FI_TCP_IFACE="data0")
    found = [Library(column, mpi, flags + genv(FI_PROVIDER=provider, FI_PROVIDER_PATH=str(path)))
             for column, provider, path in [("tagwire", "tagwire", folder), (f"fi-{rival}", rival, own)]]
    return found + [it for it in with_own_transport() if it.mpi == mpi and not between_hosts]
