//! The hosts of the language-model APIs that the presets know.

use crate::Provider;

/// Stands for each of a cloud's regions in a preset's host.
pub(crate) const REGION: &str = "REGION";

const GOOGLE_REGIONS: &str = "africa-south1 asia-east1 asia-east2 asia-northeast1 asia-northeast2 \
    asia-northeast3 asia-south1 asia-south2 asia-southeast1 asia-southeast2 australia-southeast1 \
    australia-southeast2 europe-central2 europe-north1 europe-north2 europe-southwest1 \
    europe-west1 europe-west2 europe-west3 europe-west4 europe-west6 europe-west8 europe-west9 \
    europe-west10 europe-west12 me-central1 me-central2 me-west1 northamerica-northeast1 \
    northamerica-northeast2 northamerica-south1 southamerica-east1 southamerica-west1 us-central1 \
    us-east1 us-east4 us-east5 us-south1 us-west1 us-west2 us-west3 us-west4";

const AWS_REGIONS: &str = "af-south-1 ap-east-1 ap-east-2 ap-northeast-1 ap-northeast-2 \
    ap-northeast-3 ap-south-1 ap-south-2 ap-southeast-1 ap-southeast-2 ap-southeast-3 \
    ap-southeast-4 ap-southeast-5 ap-southeast-6 ap-southeast-7 ca-central-1 ca-west-1 \
    eu-central-1 eu-central-2 eu-north-1 eu-south-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 \
    il-central-1 me-central-1 me-south-1 mx-central-1 sa-east-1 us-east-1 us-east-2 us-west-1 \
    us-west-2 us-gov-east-1 us-gov-west-1";

/// The domains that serve language models, each with its subdomains.
///
/// Regions are spelled out, since a certificate's constraints have no other wildcard than a whole
/// domain, and a cloud's domain holds far more than its models.
pub fn model_domains() -> Vec<String> {
    let presets = Provider::ALL.into_iter().map(Provider::preset);
    let hosts = presets.filter(|preset| preset.tariff.is_some()).flat_map(|preset| preset.hosts);
    let spell_out = |host: &&str| {
        let regions = match (host.contains(REGION), host.ends_with("googleapis.com")) {
            (false, _) => "",
            (true, true) => GOOGLE_REGIONS,
            (true, false) => AWS_REGIONS,
        };
        Vec::from_iter(regions.split(' ').map(|region| host.replace(REGION, region)))
    };
    hosts.flat_map(spell_out).collect()
}

/// Whether `host`, in lower case, is one of a preset's hosts or lies under it.
pub(crate) fn is_under(host: &str, domain: &str) -> bool {
    // Searching for the whole word would cost more than the rest of a healthy request.
    let region = domain.find('R').map(|at| (&domain[..at], &domain[at + REGION.len()..]));
    let above = match region {
        None => host.strip_suffix(domain),
        Some((before, after)) => host
            .strip_suffix(after)
            .and_then(|rest| rest.trim_end_matches(|c| c != '.').strip_suffix(before)),
    };
    above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
}
