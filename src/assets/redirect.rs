//! Where a redirect leads, and whether the hub's token may go there.

use ureq::http::Uri;

/// Beside the endpoint, `huggingface_hub` sends its token to these.
const HUB_ORIGINS: [&str; 2] = ["https://huggingface.co", "https://hf.co"];

/// The address that a `Location` names, in an answer to `url`.
pub fn target(url: &str, location: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let before_path = location.split(['/', '?']).next().unwrap_or(location);
    if before_path.contains(':') {
        location.into()
    } else if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{}{location}", rest.split('/').next().unwrap_or(rest))
    } else if location.starts_with('?') {
        format!("{scheme}://{rest}{location}")
    } else {
        format!("{scheme}://{}/{location}", rest.rsplit_once('/').map_or(rest, |(start, _)| start))
    }
}

/// Whether a request to the `endpoint` keeps its token at `target`, as when a mirror redirects
/// to the hub itself. The signed address of a file's storage must not get it.
pub fn may_have_token(endpoint: &str, target: &str) -> bool {
    let (Some(endpoint), Some(target)) = (Origin::of(endpoint), Origin::of(target)) else {
        return false;
    };
    let is_upgrade = (endpoint.is_https, endpoint.port) == (false, 80)
        && target == Origin { is_https: true, host: endpoint.host.clone(), port: 443 };
    let is_hub = HUB_ORIGINS.into_iter().filter_map(Origin::of).any(|hub| hub == target);
    target == endpoint || is_upgrade || is_hub
}

#[derive(PartialEq)]
struct Origin {
    is_https: bool,
    host: String,
    port: u16,
}

impl Origin {
    /// By the parser that also decides where the connection goes.
    fn of(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let is_https = uri.scheme_str()? == "https";
        let port = uri.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        Some(Self { is_https, host: uri.host()?.to_lowercase(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_stays_with_the_endpoint_and_the_hub() {
        let url = "https://mirror.test/owner/repo/w.bin?a=b/c";
        for (location, keeps_token) in [
            ("/api/cache?next=https://other.test", true),
            ("w2.bin", true),
            ("https://MIRROR.test:443/w.bin", true),
            ("https://huggingface.co/w.bin", true),
            ("//hf.co/w.bin", true),
            ("http://mirror.test/w.bin", false),
            ("https://mirror.test:8443/w.bin", false),
            ("http://huggingface.co/w.bin", false),
            ("https://cdn.hf.co/w.bin", false),
            ("https://huggingface.co.other.test/w.bin", false),
            ("https://huggingface.co@other.test/w.bin", false),
            ("//other.test/w.bin", false),
        ] {
            assert_eq!(may_have_token(url, &target(url, location)), keeps_token, "{location}");
        }
        assert_eq!(target(url, "w2.bin"), "https://mirror.test/owner/repo/w2.bin");
    }
}
