//! Calling a Pyroscope server by the Connect protocol. The credentials come from the address, or from the environment variables
//! of Pyroscope's own client, `profilecli`.

use super::request::Request;
use super::{Address, env_var};

/// Returns the request that calls the procedure at the path `endpoint` with this encoded message.
pub fn request(server: &Address, endpoint: &str, message: Vec<u8>) -> Request {
    let mut address = server.clone().with_path_suffix(endpoint);
    if address.credentials.is_none()
        && let Some(user) = env_var("PROFILECLI_USERNAME")
    {
        address.credentials = Some((user, env_var("PROFILECLI_PASSWORD").unwrap_or_default()));
    }
    let token = env_var("PROFILECLI_TOKEN").filter(|_| address.credentials.is_none());
    let mut request = Request::new(address).header("Connect-Protocol-Version", "1");
    if let Some(token) = token {
        request = request.secret_header("Authorization", "Bearer ", token);
    }
    if let Some(tenant) = env_var("PROFILECLI_TENANT_ID") {
        request = request.header("X-Scope-OrgID", tenant);
    }
    request.post("application/proto", message)
}
