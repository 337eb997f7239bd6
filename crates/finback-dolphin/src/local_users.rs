//! Finds the user behind a connection from this machine. The connection's address does not tell, since every user has
//! the same addresses.

use anyhow::{Context, bail};
use nix::unistd::{Uid, User};
use std::net::{IpAddr, SocketAddr};

/// The kernel's list of sockets may skip one while others come and go.
const LOOKUP_TRIES: usize = 3;

/// The users of this machine that may connect.
#[derive(Clone)]
pub struct LocalUsers(Vec<Uid>);

impl LocalUsers {
    /// Allows the named users. Root and this process's own user are always allowed, since they could do all that this
    /// process does.
    pub fn new(names: &[String]) -> anyhow::Result<Self> {
        let mut users = vec![Uid::from_raw(0), Uid::effective()];
        for name in names {
            let user = User::from_name(name)?.with_context(|| format!("this machine has no user {name}"))?;
            users.push(user.uid);
        }
        Ok(Self(users))
    }

    /// Fails if the connection comes from a user of this machine who is not allowed. This blocks while it reads
    /// `/proc`.
    pub(crate) fn check(&self, client: SocketAddr, server: SocketAddr) -> anyhow::Result<()> {
        if !is_own_address(client.ip().to_canonical())? {
            return Ok(());
        }
        let Some(owner) = socket_owner(client, server)? else {
            bail!("it comes from this machine, and was closed before its user could be told");
        };
        if !self.0.contains(&owner) {
            let name = User::from_uid(owner).ok().flatten().map_or(owner.to_string(), |user| user.name);
            bail!(
                "it comes from this machine's user {name}; if DolphinScheduler runs as that, add --allow-local {name}"
            );
        }
        Ok(())
    }
}

fn is_own_address(ip: IpAddr) -> anyhow::Result<bool> {
    if ip.is_loopback() {
        return Ok(true);
    }
    let interfaces = nix::ifaddrs::getifaddrs().context("cannot list this machine's addresses")?;
    Ok(interfaces.filter_map(|interface| interface.address).any(|address| match ip {
        IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|own| own.ip() == ip),
        IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|own| own.ip() == ip),
    }))
}

fn socket_owner(client: SocketAddr, server: SocketAddr) -> anyhow::Result<Option<Uid>> {
    // Java reaches IPv4 addresses through IPv6 sockets.
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    for _ in 0..LOOKUP_TRIES {
        let mut sockets = procfs::net::tcp().context("cannot read /proc/net/tcp")?;
        // A kernel without IPv6 has no such list.
        sockets.extend(procfs::net::tcp6().unwrap_or_default());
        // A socket that its process has closed has no inode, and is listed as root's.
        let found = sockets.iter().find(|socket| {
            socket.inode != 0
                && plain(socket.local_address) == plain(client)
                && plain(socket.remote_address) == plain(server)
        });
        if let Some(socket) = found {
            return Ok(Some(Uid::from_raw(socket.uid)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_connection_counts_as_its_users_only_while_it_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let server = listener.local_addr().expect("an address");
        let stream = TcpStream::connect(server).expect("it listens");
        let (_accepted, client) = listener.accept().expect("a connection");
        let users = LocalUsers::new(&[]).expect("no names");
        assert!(users.check(client, server).is_ok());
        let refusal = LocalUsers(Vec::new()).check(client, server).expect_err("nobody is allowed");
        assert!(refusal.to_string().contains("--allow-local"));
        drop(stream);
        // Another test's child may hold the socket for a moment, between its fork and its exec.
        assert!((0..1000).any(|_| users.check(client, server).is_err()));
    }
}
