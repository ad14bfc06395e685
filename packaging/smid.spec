# The files are ready as they are: nothing is to be stripped, compiled or scanned.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: smid
Version: @VERSION@
Release: @RELEASE@
Summary: Health daemon for GPU hosts
License: Apache-2.0
AutoReqProv: no
Requires: glibc >= 2.28
Requires: libstdc++.so.6()(64bit)
Recommends: ca-certificates

%description
smid finds a broken GPU host, takes it out of Kubernetes or Slurm, repairs it
and puts it back. It starts in observe mode, in which it changes nothing.

%install
cp -al %{staged}/. %{buildroot}

# Only then are the old version's files gone.
%posttrans
/opt/smid/bin/smid install --for-package

%preun
if [ "$1" = 0 ]; then
    /opt/smid/bin/smid uninstall --for-package
fi

%files
/opt/smid
/usr/bin/smid
/usr/share/bash-completion/completions/smid
/usr/share/fish/vendor_completions.d/smid.fish
/usr/share/zsh/site-functions/_smid
/usr/share/doc/smid
/usr/share/man/man1/smid.1.gz
