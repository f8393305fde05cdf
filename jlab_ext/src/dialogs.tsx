import { Dialog, InputDialog, Notification, showDialog } from '@jupyterlab/apputils';
import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { JobConfig, KernelConfig } from './api/client';
import { SizeForm } from './components/SizeForm';
import { usePreview } from './components/usePreview';
import { Store } from './store';

interface Question {
  store: Store;
  title: string;
  accept: string;
  initial: KernelConfig;
  /** The session whose room the answer may count on. */
  replaces?: string;
}

export interface FormProps<T> {
  value: T;
  onChange: (value: T) => void;
}

/** A form in a dialog. Null if that is cancelled. */
export async function ask<T>(
  title: string,
  accept: string,
  initial: T,
  form: (props: FormProps<T>) => JSX.Element
): Promise<T | null> {
  let answer = initial;
  function Body(): JSX.Element {
    const [value, setValue] = React.useState(initial);
    React.useEffect(() => void (answer = value), [value]);
    return form({ value, onChange: setValue });
  }
  const body = ReactWidget.create(<Body />);
  body.addClass('aq-SizeDialog');
  const buttons = [Dialog.cancelButton(), Dialog.okButton({ label: accept })];
  const { button } = await showDialog({
    title,
    body,
    buttons,
    focusNodeSelector: 'input[required]'
  });
  return button.accept ? answer : null;
}

interface SizeProps extends FormProps<JobConfig> {
  store: Store;
  replaces?: string;
  /** A job's own fields. */
  children?: React.ReactNode;
}

/** A size form for a dialog, which cannot be accepted while the size is refused. */
export function SizeBody({ store, value, onChange, replaces, children }: SizeProps): JSX.Element {
  const verdict = usePreview(store, value, replaces);
  // The dialog disables its accept button while a field is invalid, and checks at each input.
  const box = React.useRef<HTMLDivElement>(null);
  React.useEffect(() => {
    box.current?.querySelector('input')?.setCustomValidity(verdict.error ?? '');
    box.current?.dispatchEvent(new Event('input', { bubbles: true }));
  }, [verdict.error]);

  return (
    <div ref={box}>
      <SizeForm store={store} config={value} verdict={verdict} onChange={onChange}>
        {children}
      </SizeForm>
    </div>
  );
}

export function askForSize(question: Question): Promise<KernelConfig | null> {
  const { title, accept, initial } = question;
  return ask(title, accept, initial, props => <SizeBody {...question} {...props} />);
}

/** Ask which one is meant, as a command must that was run from the palette. */
export async function pick<T>(
  noun: string,
  among: readonly T[],
  labelOf: (item: T) => string = String
): Promise<T | undefined> {
  if (among.length === 0) {
    Notification.info(`There is no ${noun.toLowerCase()} to do that to.`, { autoClose: 4000 });
    return undefined;
  }
  const items = among.map(labelOf);
  const { value } = await InputDialog.getItem({ title: `Which ${noun}?`, items });
  return among[items.indexOf(value ?? '')];
}

/** The one with that id; or, with none, the one that the user picks. */
export async function findOrPick<T extends { id: string }>(
  id: unknown,
  noun: string,
  among: readonly T[],
  labelOf: (item: T) => string
): Promise<T | undefined> {
  return id ? among.find(each => each.id === id) : await pick(noun, among, labelOf);
}

export async function confirm(title: string, body: string, accept: string): Promise<boolean> {
  const buttons = [Dialog.cancelButton(), Dialog.warnButton({ label: accept })];
  return (await showDialog({ title, body, buttons, defaultButton: 0 })).button.accept;
}
