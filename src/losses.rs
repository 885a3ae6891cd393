//! The calls by which a runtime learns that peers are lost, and removes peers.

use crate::{Endpoint, Error, Peer, Result};

impl<T> Endpoint<T> {
    /// Connects to a peer now, so that its loss will be noticed. Any send, receive or probe that
    /// names the peer does so too, and so does its first message.
    ///
    /// # Errors
    /// [`Error::NoSuchPeer`] if it is not this endpoint's.
    pub fn watch_peer(&self, peer: Peer) -> Result<()> {
        self.with(|it| it.engine.watch_peer(peer.0))
    }

    /// The oldest loss that has not been taken: the peer, and an [`Error::PeerLost`] that says why.
    /// Each peer that closes, dies or fails is given once. The call makes no progress; a loss makes
    /// the [`descriptor`](Self::descriptor) readable.
    pub fn take_lost_peer(&self) -> Option<(Peer, Error)> {
        let taken = self.with(|it| Ok(it.engine.take_lost_peer())).ok()?;
        taken.map(|(peer, error)| (Peer(peer), error))
    }

    /// Chooses whether a receive or probe from any source fails with [`Error::PeerLost`], instead
    /// of waiting, for as long as there is a loss to [take](Self::take_lost_peer). It is off at
    /// first. One that finds a message still gets it.
    ///
    /// ```
    /// let (server, client) = (tagwire::Endpoint::open()?, tagwire::Endpoint::open()?);
    /// let peer = server.add_peer(client.address())?;
    /// server.fail_any_source_on_loss(true);
    /// server.watch_peer(peer)?;
    /// client.close()?;
    ///
    /// assert!(server.context(0).recv(tagwire::ANY_SOURCE, 1, &mut [0u8]).is_err());
    /// while let Some((lost, why)) = server.take_lost_peer() {
    ///     println!("{why}");
    ///     server.remove_peer(lost)?;
    /// }
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn fail_any_source_on_loss(&self, on: bool) {
        let _ = self.with(|it| {
            it.engine.fail_any_source_on_loss(on);
            Ok(())
        });
    }

    /// Ends all dealings with a peer, lost or not. Requests that name it fail
    /// with [`Error::PeerLost`], its unmatched messages are dropped, and its connection and credit
    /// are freed. It sees this endpoint as closed. A removal is no loss to take.
    ///
    /// The call does not wait, but the peer gets a second to take the sends that have completed.
    /// The removal is final: adding the address again gives the same, removed peer.
    ///
    /// # Errors
    /// [`Error::NoSuchPeer`] if it is not this endpoint's.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        self.with(|it| it.engine.remove_peer(peer.0))
    }
}
