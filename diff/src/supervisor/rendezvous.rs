//! How a launcher's ranks find rank 0: it leaves its address and a secret in a file that only its
//! user can read. Every connection starts with that secret. Nothing is encrypted.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Launch;

const RETRY: Duration = Duration::from_millis(20);
/// For one attempt to connect, and for a caller to say the secret.
const GREETING: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Address {
    host: String,
    port: u16,
    secret: [u8; 16],
}

pub(super) struct Door {
    listener: TcpListener,
    address: Address,
}

/// The file with the address, which is removed when this is dropped.
pub(super) struct Notice(PathBuf);

impl Door {
    /// On loopback only, unless the ranks are on several nodes.
    pub fn open(launch: &Launch) -> io::Result<Self> {
        let (interface, host) = if launch.is_on_one_node() {
            (Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST.to_string())
        } else {
            let own_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
            let host = launch.host.clone().unwrap_or_else(own_name);
            // An address, unlike a name, says which interface is meant.
            (host.parse().unwrap_or(Ipv4Addr::UNSPECIFIED), host)
        };
        let (listener, mut secret) = (TcpListener::bind((interface, 0))?, [0; 16]);
        listener.set_nonblocking(true)?;
        File::open("/dev/urandom")?.read_exact(&mut secret)?;
        Ok(Self { address: Address { host, port: listener.local_addr()?.port(), secret }, listener })
    }

    /// Replaces the notice of an earlier job, but no other file.
    pub fn announce(&self, path: &Path) -> io::Result<Notice> {
        if path.exists() && Address::read(path).is_err() {
            return Err(io::Error::other("it exists, and is something else"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Only its owner may read it, since it holds the secret.
        collcheck_os::hold_interrupts(|| {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(&self.address)?)?;
            file.persist(path).map_err(|failed| failed.error)
        })?;
        Ok(Notice(path.to_owned()))
    }

    /// The next caller that knows the secret.
    pub fn admit(&self, until: Instant) -> io::Result<TcpStream> {
        while Instant::now() < until {
            match self.listener.accept().and_then(|(caller, _)| self.vet(caller)) {
                Ok(caller) => return Ok(caller),
                Err(_) => thread::sleep(RETRY),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn vet(&self, mut caller: TcpStream) -> io::Result<TcpStream> {
        let mut said = [0; 16];
        caller.set_nonblocking(false)?;
        caller.set_read_timeout(Some(GREETING))?;
        caller.read_exact(&mut said)?;
        if u128::from_le_bytes(said) != u128::from_le_bytes(self.address.secret) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        caller.set_read_timeout(None)?;
        caller.set_nodelay(true)?;
        Ok(caller)
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl Address {
    fn read(path: &Path) -> io::Result<Self> {
        Ok(serde_json::from_reader(io::BufReader::new(File::open(path)?.take(4096)))?)
    }

    /// Calls the address in the file until `greet` succeeds: the file may be late, or stale.
    pub fn find<T>(
        path: &Path,
        until: Instant,
        greet: impl Fn(TcpStream) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        loop {
            match Self::read(path).and_then(|address| Ok((greet(address.call()?)?, address))) {
                Ok((greeted, address)) => return Ok((address, greeted)),
                Err(cause) if Instant::now() >= until => return Err(cause),
                Err(_) => thread::sleep(RETRY),
            }
        }
    }

    pub fn call(&self) -> io::Result<TcpStream> {
        let mut attempt = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, GREETING));
        }
        let mut stream = attempt?;
        stream.set_nodelay(true)?;
        stream.write_all(&self.secret)?;
        Ok(stream)
    }
}
