import { Dialog, ISessionContext, Notification, showDialog } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';
import { createElement } from 'react';

import { Context, documentOf } from './context';
import { hasEnded, sessionOfKernel } from './store';

// The Jupyter server hears of the end when we do, and then needs a moment to close the kernel.
const REFRESH_DELAYS_MS = [300, 2000];

/** Tell the user why a notebook lost its variables, where Jupyter would say only that it died. */
export function announceKernelEndings(context: Context): void {
  const told = new Set<string>();
  context.store.happened.connect((_, session) => {
    if (!documentOf(context, session)) {
      return;
    }
    const key = `${session.id}/${session.run}`;
    const isNews =
      session.reason === 'oom' ||
      session.state === 'failed' ||
      (session.reason === 'idle' && session.state !== 'running');
    if (isNews && session.reason !== 'start-failed' && session.message && !told.has(key)) {
      told.add(key);
      const text = `${session.name}: ${session.message.split('\n')[0]}`;
      Notification.error(text, { autoClose: false });
    }
    if (hasEnded(session)) {
      for (const delay of REFRESH_DELAYS_MS) {
        setTimeout(() => void context.services.sessions.refreshRunning().catch(() => null), delay);
      }
    }
  });
}

/**
 * JupyterLab says why a kernel did not start only if it sees the kernel die. It begins to look two
 * requests after it has asked for the kernel, and over a slow connection that is too late.
 */
export function announceEarlyFailure(panel: NotebookPanel): void {
  // A notebook's views share this, and a signal connects the same slot and receiver only once.
  const shared = panel.sessionContext;
  shared.sessionChanged.connect(sayWhyDead, shared);
}

function sayWhyDead({ session }: ISessionContext): void {
  const kernel = session?.kernel;
  if (kernel?.status === 'dead' && kernel.model.reason) {
    const body = createElement('pre', null, kernel.model.reason);
    void showDialog({ title: 'Error Starting Kernel', body, buttons: [Dialog.okButton()] });
  }
}

/** A waiting kernel has nothing to lose, and would otherwise take a GPU for a closed tab. */
export function cancelWaitingOnClose(context: Context, panel: NotebookPanel): void {
  const document = panel.context;
  document.disposed.connect(() => {
    const running = [...context.services.sessions.running()];
    const closed = running.find(each => each.path === document.path);
    const users = running.filter(each => each.kernel?.id === closed?.kernel?.id);
    const session = sessionOfKernel(context.store.snapshot(), closed?.kernel?.id);
    if (closed && users.length === 1 && session?.state === 'queued') {
      context.services.sessions.shutdown(closed.id).then(
        () => Notification.info(`${session.name} has left the queue.`, { autoClose: 4000 }),
        () => null // Another view of the same notebook has done it.
      );
    }
  });
}
