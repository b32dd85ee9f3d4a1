//! The `FI_EFA_*` variables.

use std::time::Duration;

use efa_core::device::QpAttr;
use efa_core::internal::{parse_size, parse_time};
use efa_core::*;

fn with(variable: &str, value: &str) -> Result<Settings, Error> {
    Settings::from_lookup(|asked| (asked == variable).then(|| value.into()))
}

#[test]
fn values_are_read_as_people_type_them() {
    for text in ["65536", "64k", "64K", " 64 KiB\r", "64kb", "64KB", "0x10000", ".0625m"] {
        assert_eq!(with("FI_EFA_TX_SIZE", text).unwrap().tx_size, 65536, "{text}");
    }
    for text in ["0", "No", " off ", "FALSE"] {
        assert!(!with("FI_EFA_ENABLE_SHM_TRANSFER", text).unwrap().enable_shm_transfer);
    }
    for text in ["90", "90s", " 90 S", "1.5min", "1m 30s", "90000ms", "90.0"] {
        assert_eq!(with("FI_EFA_PEER_TIMEOUT", text).unwrap().peer_timeout.as_secs(), 90);
    }
    assert_eq!(with("FI_EFA_BACKEND", " SHM").unwrap().backend, Some(Backend::Shm));
    assert_eq!(with("FI_EFA_IFACE", "efa_0, efa_1,").unwrap().iface, ["efa_0", "efa_1"]);
    assert_eq!(with("FI_EFA_IFACE", " All").unwrap(), Settings::default());
    assert_eq!(with("FI_EFA_IFACE", "efa_0 efa_1").unwrap().iface, ["efa_0", "efa_1"]);
    for text in ["500000", "500000us", "500000 µs", "500ms", ".5s", "0.5 S", "5e5"] {
        let interval = with("FI_EFA_PROBE_INTERVAL", text).unwrap().probe_interval;
        assert_eq!(interval, Duration::from_millis(500), "{text}");
    }
    assert_eq!(with("FI_EFA_BACKEND", "Auto").unwrap(), Settings::default());
    assert_eq!(with("FI_EFA_BACKEND", " ").unwrap(), Settings::default());
}

#[test]
fn the_queue_pair_follows_its_variables() {
    let attr = |variable, value| with(variable, value).unwrap().qp_attr_for(None, None);
    assert_eq!(attr("FI_EFA_TX_QUEUE_SIZE", "64").tx_depth, 64);
    assert_eq!(attr("FI_EFA_TX_QUEUE_SIZE", "0").tx_depth, QpAttr::default().tx_depth);
    assert_eq!(attr("FI_EFA_EFA_CQ_READ_SIZE", "5").poll_batch, 5);
    assert!(!attr("FI_EFA_USE_UNSOLICITED_WRITE_RECV", "0").unsolicited_write_recv);
}

#[test]
fn the_manual_has_each_variable_once_and_says_which_are_read() {
    let rows = include_str!("../../../../docs/reference/settings.md").lines();
    let mut listed = Vec::new();
    for row in rows.filter(|row| row.starts_with("| `FI_EFA_")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let is_read = cells[2] != "not needed";
        listed.extend(cells[1].split(", ").map(|name| (name.trim_matches('`'), is_read)));
    }
    let mut expected: Vec<_> = Settings::ALL.iter().map(|it| (it.variable, true)).collect();
    expected.extend(listed.iter().filter(|(_, is_read)| !is_read));
    expected.sort();
    expected.dedup_by_key(|(name, _)| *name);
    listed.sort();
    assert_eq!(listed, expected);
}

#[test]
fn a_size_that_a_program_sets_to_nothing_is_named() {
    let net = efa_device::sim::SimNet::open(Default::default());
    let settings = Settings::default().read_segment_size(0);
    let opened = Domain::open(&Fabric::from_device(net.device(), settings), None);
    assert!(opened.unwrap_err().to_string().contains("read_segment_size"));
}

/// What the variable is set to, and the warnings.
fn warned(variable: &str, value: &str) -> (Result<Settings, Error>, Vec<String>) {
    let mut warnings = Vec::new();
    let lookup = |asked: &str| (asked == variable).then(|| value.into());
    (Settings::from_lookup_with(&lookup, &mut |warning| warnings.push(warning)), warnings)
}

#[test]
fn values_mean_what_they_mean_to_the_c_provider() {
    let (default, micros) = (Settings::default, Duration::from_micros);
    let (most, int) = (Settings::MAX_QUEUE, u32::MAX as usize);
    for (name, value, expected) in [
        ("TX_SIZE", "0", default()),
        ("TX_SIZE", "0x100", default().tx_size(256)),
        ("TX_SIZE", "0100", default().tx_size(64)),
        ("TX_SIZE", "+7", default().tx_size(7)),
        ("TX_SIZE", "-1", default().tx_size(most)),
        ("RX_SIZE", "0", default()),
        ("RX_SIZE", "99999999999999999999999", default().rx_size(most)),
        ("TX_QUEUE_SIZE", "-1", default()),
        ("CQ_SIZE", "0X20000", default().cq_size(131_072)),
        ("EFA_CQ_READ_SIZE", "0", default().cq_read_size(1)),
        ("EFA_CQ_READ_SIZE", "-1", default().cq_read_size(most)),
        ("RX_WINDOW_SIZE", "0", default()),
        ("ENABLE_SHM_TRANSFER", "2", default()),
        ("ENABLE_SHM_TRANSFER", "-1", default()),
        ("ENABLE_SHM_TRANSFER", "0x0", default().enable_shm_transfer(false)),
        ("INTER_MAX_MEDIUM_MESSAGE_SIZE", "-1", default().max_medium_size(int)),
        ("INTER_MIN_READ_MESSAGE_SIZE", "-1", default().min_read_size(int)),
        ("INTER_MIN_READ_MESSAGE_SIZE", "0", default().min_read_size(0)),
        ("INTER_MIN_READ_WRITE_SIZE", "-2", default().min_read_write_size(int - 1)),
        ("INTER_READ_SEGMENT_SIZE", "0", default()),
        ("INTER_READ_SEGMENT_SIZE", "-1", default().read_segment_size(usize::MAX)),
        ("RUNT_SIZE", "-1", default().runt_size(int)),
        ("MAX_MEMCPY_SIZE", "-1", default().max_memcpy_size(usize::MAX)),
        ("MR_MAX_CACHED_COUNT", "0", default()),
        ("MR_MAX_CACHED_COUNT", "-1", default().mr_max_cached_count(usize::MAX)),
        ("MR_MAX_CACHED_SIZE", "0", default()),
        ("MR_MAX_CACHED_SIZE", "-1", default().mr_max_cached_size(usize::MAX)),
        ("TIMEOUT_INTERVAL", "-1", default()),
        ("TIMEOUT_INTERVAL", "0x10", default().timeout_interval(micros(16))),
        ("MAX_TIMEOUT", "0", default().max_timeout(micros(0))),
        ("MAX_TIMEOUT", "-1", default().max_timeout(micros(1_073_741_822))),
        ("MAX_TIMEOUT", "2147483647", default().max_timeout(micros(1_073_741_822))),
        ("IFACE", "all_of_them", default()),
    ] {
        let (settings, warnings) = warned(&format!("FI_EFA_{name}"), value);
        assert_eq!((settings.unwrap(), warnings), (expected, vec![]), "{name}={value}");
    }
}

#[test]
fn text_that_only_the_c_provider_takes_is_taken_with_a_warning() {
    let default = Settings::default;
    for (name, value, expected, outcome) in [
        ("FORK_SAFE", "2", default(), "unset"),
        ("MR_CACHE_ENABLE", "-1", default(), "unset"),
        ("USE_UNSOLICITED_WRITE_RECV", "never", default(), "unset"),
        ("TX_SIZE", "lots", default(), "0"),
        ("TX_SIZE", "8 64", default().tx_size(8), "8"),
        ("RX_SIZE", "512 entries", default().rx_size(512), "512"),
        ("ENABLE_SHM_TRANSFER", "disabled", default().enable_shm_transfer(false), "0"),
    ] {
        let (settings, warnings) = warned(&format!("FI_EFA_{name}"), value);
        assert_eq!(settings.unwrap(), expected, "{name}={value}");
        assert!(warnings[0].contains(&format!("counts as {outcome},")), "{warnings:?}");
    }
}

#[test]
fn a_bad_value_names_its_variable() {
    let mut refused = Vec::new();
    for Setting { variable, .. } in Settings::ALL {
        let (settings, mut messages) = warned(variable, ",");
        if let Err(error) = settings {
            messages.push(error.to_string());
            refused.push(variable.trim_start_matches("FI_EFA_"));
        }
        assert!(messages[0].starts_with(&format!("{variable}=\",\": expected")), "{messages:?}");
    }
    // With these two the C provider does not run either. The others are not its variables.
    refused.retain(|name| !["IFACE", "USE_DEVICE_RDMA"].contains(name));
    let ours = ["BACK", "UDP_", "PEER_", "PROBE_", "CONFIRM_"];
    assert!(refused.iter().all(|name| ours.iter().any(|it| name.starts_with(it))), "{refused:?}");
}

#[test]
fn two_numbers_are_never_read_as_one() {
    assert!(parse_size("8 64").is_err() && parse_size("8 64k").is_err());
    assert_eq!(parse_time("1 5s", Duration::from_secs(1)), None);
}
