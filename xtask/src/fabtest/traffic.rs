//! What was on the wire, according to `efa decode --json`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Deserialize;

/// Expects that some request was refused for want of a receive.
pub const RNR: &str = "RNR";
/// Expects that a message or an atomic arrived after a later one.
pub const REORDERED: &str = "REORDERED";

#[derive(Deserialize)]
struct Event {
    from: String,
    #[serde(rename = "type")]
    kind: String,
    fields: Fields,
    status: u32,
}

#[derive(Deserialize)]
struct Fields {
    msg_id: Option<u32>,
    after_read_nack: Option<bool>,
    asks_for_handshake: Option<bool>,
    #[serde(alias = "imm")]
    cq_data: Option<String>,
}

/// What one endpoint sent.
#[derive(Default)]
struct Direction {
    seen: BTreeSet<String>,
    latest_msg_id: u32,
}

impl Direction {
    fn record(&mut self, Event { kind, fields, status, .. }: Event) -> Result<()> {
        const STATUS_RNR: u32 = 10;
        ensure!(kind != "UNPARSED", "a packet does not parse");
        ensure!(matches!(status, 0 | STATUS_RNR), "{kind} failed with {status}");
        if status == STATUS_RNR {
            self.seen.insert(RNR.into());
            return Ok(());
        }
        let is_in_sequence =
            (kind.ends_with("RTM") || kind.ends_with("RTA")) && fields.after_read_nack.is_none();
        if let Some(msg_id) = fields.msg_id.filter(|_| is_in_sequence) {
            self.seen.extend((msg_id < self.latest_msg_id).then(|| REORDERED.into()));
            self.latest_msg_id = self.latest_msg_id.max(msg_id);
        }
        self.seen.extend(fields.cq_data.map(|_| format!("{kind}+data")));
        self.seen.extend(fields.asks_for_handshake.is_none().then_some(kind));
        Ok(())
    }
}

/// Fails unless each of two endpoints sent every one of `expected`. If that is empty, nothing may have
/// been sent at all. An entry `X_*RTM` stands for the untagged and the tagged type, and
/// `X+data` for an `X` with CQ data. `A:X` is only about the endpoint that sent first, and `B:X` about the other.
pub fn check(decoded: &str, expected: &[&str]) -> Result<()> {
    let mut directions = BTreeMap::<_, Direction>::new();
    for line in decoded.lines() {
        let event: Event = serde_json::from_str(line)?;
        directions.entry(event.from.clone()).or_default().record(event)?;
    }
    let (senders, wanted) = (directions.len(), if expected.is_empty() { 0 } else { 2 });
    ensure!(senders == wanted, "{senders} endpoints used the adapter, not {wanted}");
    for (name, Direction { seen, .. }) in &directions {
        let own = expected.iter().filter_map(|entry| match entry.split_once(':') {
            Some((sender, entry)) => (sender == name).then_some(entry),
            None => Some(entry),
        });
        let types: BTreeSet<_> =
            own.flat_map(|entry| ["MSG", "TAG"].map(|it| entry.replace('*', it))).collect();
        let missing: Vec<_> = types.difference(seen).collect();
        ensure!(missing.is_empty(), "{name} sent no {missing:?}, only {seen:?}");
    }
    Ok(())
}

#[test]
fn an_entry_must_be_sent_in_both_directions() {
    let line = |from: &str, kind: &str, msg_id: u32, status: u32| {
        let event = serde_json::json!({
            "from": from, "type": kind, "fields": { "msg_id": msg_id }, "status": status
        });
        format!("{event}\n")
    };
    let one_way = |from| line(from, "EAGER_MSGRTM", 1, 0) + &line(from, "EAGER_TAGRTM", 0, 0);
    let both = one_way("A") + &one_way("B");
    assert!(check(&both, &["EAGER_*RTM", REORDERED]).is_ok() && check("", &[]).is_ok());
    assert!(check(&both, &[]).is_err() && check(&both, &[RNR]).is_err());
    assert!(check(&one_way("A"), &["EAGER_*RTM"]).is_err());
    let refused = both.clone() + &line("A", "CTS", 0, 0) + &line("B", "CTS", 0, 10);
    assert!(check(&refused, &["A:CTS"]).is_ok() && check(&refused, &["B:CTS"]).is_err());
    assert!(check(&refused, &["CTS"]).unwrap_err().to_string().starts_with("B sent no"));
    assert!(check(&(both + &line("A", "CTS", 0, 9)), &["EAGER_*RTM"]).is_err());
}
