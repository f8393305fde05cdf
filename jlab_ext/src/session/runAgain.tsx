import { showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { JobConfig, messageOf, Session } from '../api/client';
import { Notice } from '../components/Message';
import { NodesField } from '../components/SizeForm';
import { CommandIds, Context } from '../context';
import { ask, FormProps, SizeBody } from '../dialogs';
import { submit } from '../jobCommands';
import { choose } from '../sessionCommands';

interface Answer {
  config: JobConfig;
  secrets: Record<string, string>;
}

export function mayRunAgain(session: Session): boolean {
  return session.kind === 'batch' && !session.outline;
}

/** It takes `{ id }`, and in `size` any fields that are to differ. */
export function addRunAgain(context: Context): void {
  context.commands.addCommand(CommandIds.runAgain, {
    label: 'Run a Job Again…',
    execute: async args => {
      const id = (args.id as string | undefined) ?? (await choose(context, null, mayRunAgain))?.id;
      if (id) {
        await runAgain(context, id, args.size as JobConfig | undefined).catch(error =>
          showErrorMessage('Cannot Run It Again', messageOf(error))
        );
      }
    }
  });
}

async function runAgain(context: Context, id: string, changes?: JobConfig): Promise<void> {
  const { api } = context.store;
  const [session, { size, differences }] = await Promise.all([api.session(id), api.repetition(id)]);
  const form = (props: FormProps<Answer>) => (
    <AgainForm {...props} {...{ context, session, differences }} />
  );
  let answer: Answer | null = { config: { ...size, ...changes }, secrets: {} };
  while ((answer = await ask<Answer>(`Run ${session.name} Again`, 'Run', answer, form))) {
    const secrets = Object.fromEntries(Object.entries(answer.secrets).filter(([, text]) => text));
    if (await submit(context, answer.config, { like: session.id, secrets })) {
      return;
    }
  }
}

function AgainForm(
  props: FormProps<Answer> & { context: Context; session: Session; differences: string[] }
): JSX.Element {
  const { context, session, differences, value, onChange } = props;
  const setConfig = (config: JobConfig) => onChange({ ...value, config });
  return (
    <>
      {differences.map(text => (
        <Notice key={text} kind="info" text={text} />
      ))}
      <SizeBody store={context.store} value={value.config} onChange={setConfig}>
        {session.requested.members > 1 && session.requested.nodes === null ? (
          <p className="aq-Preface">For each of its {session.requested.members} members.</p>
        ) : (
          <div className="aq-SizeForm-row">
            <NodesField config={value.config} onChange={setConfig} />
          </div>
        )}
        {session.secrets.map(name => (
          <label key={name} className="aq-Field">
            {name}
            <input
              type="password"
              autoComplete="new-password"
              placeholder="left out"
              value={value.secrets[name] ?? ''}
              onChange={event =>
                onChange({ ...value, secrets: { ...value.secrets, [name]: event.target.value } })
              }
            />
          </label>
        ))}
      </SizeBody>
    </>
  );
}
