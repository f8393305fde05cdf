import { Dialog, InputDialog, showDialog } from '@jupyterlab/apputils';

/** The one with that id; or, as the palette gives none, the one that the user picks. */
export async function choose<T extends { id: string }>(
  id: unknown,
  among: readonly T[],
  noun: string,
  nameOf: (item: T) => string
): Promise<T | undefined> {
  if (id) {
    return among.find(each => each.id === id);
  }
  if (among.length === 0) {
    await showDialog({ title: `You Have No ${noun}`, buttons: [Dialog.okButton()] });
    return undefined;
  }
  const items = among.map(each => `${nameOf(each)} (${each.id})`);
  const { value } = await InputDialog.getItem({ title: `Which ${noun}?`, items });
  return among[items.indexOf(value ?? '')];
}
