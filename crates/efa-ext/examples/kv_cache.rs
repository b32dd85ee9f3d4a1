//! Moves a paged KV cache from a prefill process to a decode process, over all adapters.
//! The decode side starts the other, and tells it where to write.

use std::process::Command;
use std::time::Duration;

use efa_ext::*;

const LAYERS: usize = 8;
const PAGES: usize = 256; // of each layer
const PAGE: usize = 8192;
const LAYER: usize = PAGES * PAGE;
const REQUEST: u64 = 42; // the immediate

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Where the decode side keeps each page of a layer.
fn slot(page: usize) -> usize {
    page * 37 % PAGES
}

/// What the model has computed for a page.
fn content(layer: usize, page: usize) -> Vec<u8> {
    (0..PAGE / 8).flat_map(|word| ((layer * PAGES + page) * PAGE + word).to_le_bytes()).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let mut attr = EpAttr::sleeping();
    attr.shm = Some(false); // as if they were on two hosts
    let domains = Place::Anywhere.nearest(&Fabric::open(Settings::from_env()?)?)?;
    let rails = AsyncEp::open(Rails::open(&domains, &attr)?)?;
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [decoder, cache] => prefill(rails, decoder.parse()?, cache.parse()?).await,
        _ => decode(rails).await,
    }
}

async fn prefill(rails: AsyncEp<Rails>, decoder: RailAddr, theirs: RailDesc) -> Outcome {
    let (peer, mut writes) = (rails.insert(&decoder)?, tokio::task::JoinSet::new());
    for layer in 0..LAYERS {
        let mut ours = rails.with(|rails| rails.buf(LAYER))?;
        ours.chunks_mut(PAGE).zip(0..).for_each(|(to, i)| to.copy_from_slice(&content(layer, i)));
        let to =
            theirs.slice(layer * LAYER..(layer + 1) * LAYER).ok_or("the cache is too small")?;
        let pages = Layout::pages(PAGE, (0..PAGES).map(|page| (page, slot(page))));
        let (rails, msg) = (rails.clone(), Msg::to(peer).data(REQUEST));
        writes.spawn(async move { rails.write(ours, (&to, pages), msg).await.result });
    }
    writes.join_all().await.into_iter().collect::<Result<(), _>>()?;
    for rail in rails.with(|rails| rails.rails().iter().map(EpOps::stats).collect::<Vec<_>>()) {
        let bytes: u64 = Subprotocol::ALL.iter().map(|&how| rail.traffic.sent[how].bytes).sum();
        println!("prefill: a rail carried {bytes} bytes");
    }
    Ok(())
}

async fn decode(rails: AsyncEp<Rails>) -> Outcome {
    let cache = rails.with(|rails| rails.buf(LAYERS * LAYER))?;
    let cache = rails.with(|rails| rails.window(cache, Access::REMOTE_WRITE))?;
    let names = [rails.with(Rails::addr).to_string(), RailDesc::from(&cache).to_string()];
    let mut prefill = Command::new(std::env::current_exe()?).args(names).spawn()?;

    tokio::time::timeout(Duration::from_secs(60), rails.landed(REQUEST, LAYERS as u64)).await??;
    let cache = cache.close(); // No peer can write it now, so it is a slice again.
    for (layer, page) in (0..LAYERS).flat_map(|layer| (0..PAGES).map(move |page| (layer, page))) {
        let found = &cache[layer * LAYER + slot(page) * PAGE..][..PAGE];
        assert!(found == content(layer, page), "page {page} of layer {layer} is wrong");
    }
    println!("decode: all {} bytes are right", cache.len());
    let status = tokio::task::spawn_blocking(move || prefill.wait()).await??;
    if status.success() { Ok(()) } else { Err(format!("prefill failed: {status}").into()) }
}
