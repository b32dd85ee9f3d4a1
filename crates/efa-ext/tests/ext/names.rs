use efa_ext::*;

const DESC: &str =
    "0144020000000000 0010000000000000 0002000000000000 0700000000000000 0900000000000000";
const ADDR: &str = "fi_addr_efa://[fe80::1]:7:9,fi_addr_efa://[fe80::2]:8:10";

#[test]
fn version_1_is_read_and_written() {
    let text = DESC.replace(' ', "");
    let desc: RailDesc = format!(" {}\r\n", text.to_uppercase()).parse().unwrap();
    assert_eq!((desc.size(), desc.to_string()), (512, text));
    assert_eq!((desc.slice(12..512).unwrap().size(), desc.slice(0..513)), (500, None));

    let addr: RailAddr = ADDR.replace(',', " , ").parse().unwrap();
    let bytes = addr.to_bytes();
    assert_eq!((&bytes[..8], bytes.len()), (&b"\x01A\x02\0\0\0\0\0"[..], 72));
    assert_eq!(bytes[40..], addr.rails()[1].to_bytes());
    assert_eq!(RailAddr::from_bytes(&bytes).unwrap().to_string(), ADDR);
}

/// Commit 4e94871 wrote these files, for a two-rail group on `udp` and a 4,096-byte window of it.
/// The expected values are what its `Debug` output showed.
#[test]
fn names_that_4e94871_wrote_open() {
    let addr_bytes = include_bytes!("4e94871/rail_addr.bin");
    let desc_bytes = include_bytes!("4e94871/rail_desc.bin");
    let addr = RailAddr::from_bytes(addr_bytes).unwrap();
    let desc = RailDesc::from_bytes(desc_bytes).unwrap();

    let (gid, host) =
        ([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 127, 0, 0, 1], 0x32f8_fd6c_fdae_5a68);
    let rails = addr.rails().iter().map(|rail| (rail.gid, rail.qpn, rail.connid, rail.host));
    assert!(rails.eq([(gid, 48633, 1_931_692_162, host), (gid, 48908, 1_897_885_517, host)]));
    let fields =
        "addr: 94131434131456, len: 4096, keys: [5311061035101515480, 5638023221733629852]";
    assert_eq!(format!("{desc:?}"), format!("RailDesc {{ {fields} }}"));
    assert_eq!((addr.to_bytes(), desc.to_bytes()), (addr_bytes.to_vec(), desc_bytes.to_vec()));

    let text: Vec<_> = include_str!("4e94871/rail_names.txt").lines().collect();
    assert_eq!(text, [addr.to_string(), desc.to_string()]);
    let (json, names) = (include_str!("4e94871/rail_names.json").trim(), (addr, desc));
    assert_eq!((text[0].parse().unwrap(), text[1].parse().unwrap()), names);
    assert_eq!(serde_json::from_str::<(RailAddr, RailDesc)>(json).unwrap(), names);
    assert_eq!(serde_json::to_string(&names).unwrap(), json);
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let text = DESC.replace(' ', "");
    for (wrong, cause) in [
        (String::new(), "too short"),
        (text.replacen("01", "02", 1), "version 2"),
        (text.replacen("44", "41", 1), "other bytes"),
        (text[..72].into(), "has 36 bytes, and needs 40"),
        (text[..48].replacen("02", "00", 1), "not 0"),
        (text.replace("0010000000000000", "ffffffffffffffff"), "no memory"),
        (text.replace('7', "x"), "'x'"),
    ] {
        let error = wrong.parse::<RailDesc>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!([ADDR; 33].join(",").parse::<RailAddr>().unwrap_err().to_string().contains("not 66"));
    assert!(format!("{ADDR},").parse::<RailAddr>().is_err());
}

#[test]
fn names_are_serialised_as_they_print() {
    let (addr, desc) = (ADDR.parse::<RailAddr>().unwrap(), DESC.replace(' ', ""));
    let iov = RmaIov { addr: 1, len: 2, key: 3 };
    let names = (addr.rails()[0], addr, desc.parse::<RailDesc>().unwrap(), iov);
    let first = "fi_addr_efa://[fe80::1]:7:9";
    let json = serde_json::json!([first, ADDR, desc, { "addr": 1, "len": 2, "key": 3 }]);
    assert_eq!(serde_json::to_value(&names).unwrap(), json);
    assert_eq!(names, serde_json::from_value(json).unwrap());
    let error = serde_json::from_str::<Addr>("\"node-1\"").unwrap_err().to_string();
    assert!(error.contains("node-1") && error.contains("an EFA address"), "{error}");
}
