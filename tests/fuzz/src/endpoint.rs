//! A live endpoint on the simulated network, whose peers send whatever a fuzzer says.

mod forger;
mod mock_peer;
mod owner;

use std::time::Duration;

use efa_device::QpAttr;
use efa_device::internal::Choices;
use efa_device::sim::{SimAttr, SimNet};
use efa_rdm::{Domain, Fabric, Settings};

use self::mock_peer::MockPeer;
use self::owner::Owner;

const PACKET_SIZE: usize = 256;
/// Empty, eager, medium, long, and long enough to be fetched.
const LENS: [usize; 8] = [8, 0, 64, 200, 320, 640, 1200, 2048];
const WINDOW_SIZE: usize = 2048;
/// Ample for each probe and timeout that the end can need.
const LAST_TURNS: usize = 2000;

/// Whatever its peers send, an endpoint touches no byte that it was not given and sends none, and
/// completes each operation once: at the latest when they die. Then it holds nothing.
pub fn endpoint(bytes: &[u8]) {
    let choices = &mut Choices::new(bytes);
    let (net, settings) = (SimNet::open(network(choices)), settings(choices));
    let domain =
        || Domain::open(&Fabric::from_device(net.device(), settings.clone()), None).unwrap();
    let mut owner = Owner::new(&net, &domain(), choices);
    let hosts = [(); 2].map(|()| domain());
    let mut mocks = hosts.clone().map(|host| MockPeer::new(host, &owner.addr()));
    owner.insert_peer(mocks[0].addr());
    while choices.has_more() {
        let mock = &mut mocks[choices.one_of(&[0, 0, 0, 1])];
        match choices.up_to(15) {
            0..4 => owner.start(mock, choices),
            4 => owner.meddle(mock, choices),
            5..14 => mock.speak(&owner.windows(), choices),
            14 => net.advance(Duration::from_micros(choices.one_of(&[50, 1000, 1_100_000]))),
            _ => mock.misbehave(&net, &owner.addr(), choices),
        }
        for _ in 0..choices.one_of(&[2, 0, 1, 4]) {
            owner.poll();
            mocks.iter_mut().for_each(MockPeer::listen);
        }
    }
    mocks.iter().for_each(|mock| net.kill(&mock.addr()));
    let run_until = |owner: &mut Owner, is_over: fn(&Owner) -> bool| {
        let is_over = (0..LAST_TURNS).any(|_| {
            net.advance(Duration::from_millis(300));
            owner.wind_down();
            is_over(owner)
        });
        assert!(is_over, "it hangs: {owner}");
    };
    run_until(&mut owner, Owner::has_finished);
    // Messages behind a gap are kept for a silent peer. A successor proves that it will not be back.
    let _successors =
        hosts.map(|host| [(); 2].map(|()| host.device().qp_open(&QpAttr::default()).unwrap()));
    run_until(&mut owner, Owner::holds_nothing);
    owner.check_memory();
}

fn network(choices: &mut Choices<'_>) -> SimAttr {
    SimAttr::default()
        .packet_size(PACKET_SIZE)
        .tx_depth(choices.one_of(&[64, 2]))
        .rx_depth(choices.one_of(&[64, 64, 2]))
        .max_delay(Duration::from_micros(choices.one_of(&[0, 0, 10])))
        .refusal_rate(choices.one_of(&[0.0, 0.0, 0.3]))
        .rnr_rate(choices.one_of(&[0.0, 0.0, 0.2]))
        .rdma_read(choices.any())
        .rdma_write(choices.any())
        .max_rdma_size(choices.one_of(&[1 << 30, 700]))
}

fn settings(choices: &mut Choices<'_>) -> Settings {
    let mut settings = Settings::default();
    (settings.max_medium_size, settings.rx_window_size, settings.max_memcpy_size) = (400, 2, 64);
    (settings.min_read_size, settings.min_read_write_size) = (1000, 1000);
    settings.runt_size = choices.one_of(&[0, 300]);
    settings.backlog_hard_limit = choices.one_of(&[1 << 20, 4096]);
    settings
}
