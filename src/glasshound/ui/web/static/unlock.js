// The server refused this URL for lack of the token. Retry with the one that access.js stored, unless that was refused.

const address = new URL(location);
const kept = localStorage.getItem("token");
if (kept && kept !== address.searchParams.get("token")) {
  address.searchParams.set("token", kept);
  location.replace(address);
} else {
  document.getElementById("locked").hidden = false;
}
