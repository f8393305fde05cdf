import { Dialog, Notification, showDialog, showErrorMessage } from '@jupyterlab/apputils';
import { PageConfig } from '@jupyterlab/coreutils';
import * as React from 'react';

import { messageOf } from '../api/client';
import { urlOf } from '../api/requests';
import { App, ServingApi } from '../api/serving';

const PROBE_MS = 15000;
const LOOPBACK = /^(127\.0\.0\.1|\[::1\]|(.+\.)?localhost)$/;

/**
 * Open an app in a new tab of the browser, once it is there. `fragment` begins with `#`.
 * A second click does not `probe` again, since that may again take longer than a click counts.
 */
export async function enter(
  api: ServingApi,
  title: string,
  coming: Promise<App>,
  fragment = '',
  probe = localOrigin
): Promise<void> {
  const id = Notification.emit(`Opening ${title}…`, 'in-progress', { autoClose: false });
  try {
    const app = await coming;
    const { label, path, origin } = await api.ticket(app.id);
    const found = origin ?? (await probe(api, label));
    const url = found ? found + path : onJupytersOrigin(api, label);
    if (url === null) {
      Notification.dismiss(id);
      await explainForwarding(app);
    } else if (navigator.userActivation?.isActive) {
      Notification.dismiss(id);
      window.open(url + fragment, '_blank', 'noopener,noreferrer');
    } else {
      // So long after a click, the browser would block a new tab.
      const again = () =>
        void enter(api, title, Promise.resolve(app), fragment, () => Promise.resolve(found));
      const actions = [{ label: 'Open', displayType: 'accent' as const, callback: again }];
      Notification.update({ id, message: `${title} is ready.`, type: 'success', actions });
    }
  } catch (error) {
    Notification.dismiss(id);
    await showErrorMessage(`Cannot Open ${title}`, {
      message: <p className="aq-AppFailure">{messageOf(error)}</p>
    });
  }
}

/** Null unless this server has opted in. */
function onJupytersOrigin(api: ServingApi, label: string): string | null {
  const sharesOrigin = PageConfig.getOption('aliquotSharesOrigin') === 'true';
  return sharesOrigin ? `${urlOf(api.settings, `aliquot/apps/${label}`)}/` : null;
}

/** Browsers take every name under `localhost` for themselves, but a proxy may be in the way. */
async function localOrigin(api: ServingApi, label: string): Promise<string | null> {
  const url = new URL(api.settings.baseUrl);
  if (!LOOPBACK.test(url.hostname)) {
    return null;
  }
  url.hostname = `${label}.localhost`;
  const said = await fetch(`${url.origin}/.aliquot/here`, { signal: AbortSignal.timeout(PROBE_MS) })
    .then(response => response.json() as Promise<{ app?: string }>)
    .catch(() => null);
  return said?.app === label ? url.origin : null;
}

function explainForwarding(app: App): Promise<unknown> {
  return showDialog({
    title: `${app.title} Needs a Way to Your Browser`,
    body: (
      <div className="aq-Forwarding">
        <p>
          An app has a host name of its own, and none leads to this Jupyter server. On the machine
          with your browser, log in with <code>aliquot login</code>, and run:
        </p>
        <pre>aliquot app open {app.id}</pre>
        <p>
          Or reach Jupyter as <code>localhost</code> through <code>ssh -L</code>; or ask an
          administrator to set <code>apps.url</code>.
        </p>
      </div>
    ),
    buttons: [Dialog.okButton()]
  });
}
