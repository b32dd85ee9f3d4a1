# Builds the examples of an old commit, and the code in its user docs, against the working tree.
# Nothing is edited, except by the steps of CHANGELOG.md that are marked below.
#
#   sh build.sh COMMIT DIRECTORY    (from the root of the repository)
set -eu
commit=$1 out=$2 root=$PWD
rm -rf "$out/old" "$out/src" "$out/blocks"
mkdir -p "$out/old" "$out/src/bin" "$out/blocks"
git archive "$commit" README.md docs crates | tar -xm -C "$out/old"
cp Cargo.lock "$out"
cp xtask/upgrade/fragments.rs "$out/src/bin"
cd "$out"

for layer in device core rdm ext; do cp old/crates/efa-$layer/examples/*.rs src/bin; done

# Writes the Nth block of a language in a page to blocks/PAGE-N.LANGUAGE.
for page in old/README.md old/crates/*/README.md old/docs/*.md; do
	name=$(echo "${page%.md}" | sed 's,^old/\(crates/\|docs/\)\?,,; s,/,-,')
	awk -v name="$name" '
		/^```$/ { file = "" }
		file { print > file }
		/^```(rust|c)$/ { language = substr($0, 4); file = "blocks/" name "-" ++n[language] "." language }' "$page"
done
# A whole program stands alone. Each other block must be one that fragments.rs includes.
for block in blocks/*.rust; do
	name=$(basename "$block" .rust)
	if grep -q '^fn main' "$block"; then
		cp "$block" "src/bin/$name.rs"
	else
		grep -q "\"$name\"" src/bin/fragments.rs
		{ echo '{' && cat "$block" && echo '}'; } >"blocks/$name.rs"
	fi
done

# CHANGELOG.md: "`device::sim` needs the cargo feature `sim`".
cat >Cargo.toml <<EOF
[workspace]
[package]
name = "upgrade"
edition = "2024"
[dependencies]
efa-device = { path = "$root/crates/efa-device" }
efa-core = { path = "$root/crates/efa-core" }
efa-rdm = { path = "$root/crates/efa-rdm", features = ["sim"] }
efa-ext = { path = "$root/crates/efa-ext", features = ["tokio"] }
tokio = { version = "1", features = ["macros", "rt", "time"] }
EOF
CARGO_TARGET_DIR=target cargo build --quiet

flags="-Wall -Wextra -Werror -I $root/crates/efa-ffi/include"
cc $flags -DHAVE_DECL_FI_EFA_HAVE_AV_OPS -o peers old/crates/efa-ffi/examples/peers.c -lfabric
cc $flags -I blocks -fsyntax-only "$root/xtask/upgrade/fragments.c"
