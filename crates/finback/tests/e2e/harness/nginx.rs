//! nginx, with its default settings.

use super::*;

const CONFIG: &str = "daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { SERVER }
}";

impl Cluster {
    /// `server` must listen on this port of the cluster's host.
    pub fn nginx(&self, server: &str, port: u16) -> Process {
        self.write("nginx/nginx.conf", CONFIG.replace("SERVER", server));
        let mut command = self.program("/usr/sbin/nginx");
        let nginx =
            self.launch(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(self.path("nginx")));
        until("nginx listens", || std::net::TcpStream::connect((self.host, port)).is_ok());
        nginx
    }
}
