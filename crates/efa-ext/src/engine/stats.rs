//! An engine's counters.

/// What a rail or a peer has done for this engine's own transfers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Counters {
    /// The bytes that were written to peers.
    pub bytes_written: u64,
    /// The bytes that were read from peers.
    pub bytes_read: u64,
    /// What has succeeded: RDMA requests on a rail, and transfers with a peer.
    pub operations: u64,
    /// The RDMA requests that were in a failed batch, and were to be posted again.
    pub retries: u64,
    /// What has failed: batches of requests on a rail, and transfers with a peer.
    pub errors: u64,
    /// What is unfinished now: RDMA requests on a rail, and transfers with a peer.
    pub queue_depth: u64,
}

/// The counters of one rail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RailStats {
    /// The name of its device.
    pub device: String,
    /// Its reads and writes.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub counters: Counters,
    /// How many rails of peers it has failed to reach, and does not reach yet.
    pub links_down: u64,
}

/// The counters of one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PeerStats {
    /// Its address, as text.
    pub addr: String,
    /// Tells this connection from others to the same address.
    pub connection: u64,
    /// This engine's transfers with it.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub counters: Counters,
    /// The bytes of its transfers that have succeeded in writing to this engine.
    pub bytes_received: u64,
    /// The same for its reads.
    pub bytes_served: u64,
    /// The messages and notifications to it.
    pub messages_sent: u64,
    /// Those from it.
    pub messages_received: u64,
}

/// The counters of an engine, since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct EngineStats {
    /// Each rail, in the order of the domains.
    pub rails: Vec<RailStats>,
    /// Each peer that is alive.
    pub peers: Vec<PeerStats>,
    /// How many peers have died or been evicted. One that closes does not count.
    pub peers_lost: u64,
}

impl Counters {
    pub(super) fn add_bytes(&mut self, is_read: bool, bytes: usize) {
        *(if is_read { &mut self.bytes_read } else { &mut self.bytes_written }) += bytes as u64;
    }
}

#[cfg(feature = "metrics")]
impl EngineStats {
    /// Reports every counter to the `metrics` facade.
    pub(super) fn record(&self, engine: &str) {
        use metrics::{counter, gauge};

        let common = |kind: &str, labels: &[(&'static str, String)], it: &Counters| {
            for (name, value) in [
                ("written_bytes", it.bytes_written),
                ("read_bytes", it.bytes_read),
                ("operations", it.operations),
                ("retries", it.retries),
                ("errors", it.errors),
            ] {
                counter!(format!("efa_{kind}_{name}_total"), labels).absolute(value);
            }
            gauge!(format!("efa_{kind}_queue_depth"), labels).set(it.queue_depth as f64);
        };
        let engine = ("engine", engine.to_owned());
        for (index, rail) in self.rails.iter().enumerate() {
            let labels =
                [engine.clone(), ("rail", index.to_string()), ("device", rail.device.clone())];
            common("rail", &labels, &rail.counters);
            gauge!("efa_rail_links_down", &labels).set(rail.links_down as f64);
        }
        for peer in &self.peers {
            let labels = [
                engine.clone(),
                ("peer", peer.addr.clone()),
                ("connection", peer.connection.to_string()),
            ];
            common("peer", &labels, &peer.counters);
            counter!("efa_peer_received_bytes_total", &labels).absolute(peer.bytes_received);
            counter!("efa_peer_served_bytes_total", &labels).absolute(peer.bytes_served);
            counter!("efa_peer_sent_messages_total", &labels).absolute(peer.messages_sent);
            counter!("efa_peer_received_messages_total", &labels).absolute(peer.messages_received);
        }
        counter!("efa_peers_lost_total", &[engine]).absolute(self.peers_lost);
    }
}
