import * as React from 'react';

import { Login } from '../api/client';
import { Notice } from './Message';

export function LoginForm(props: {
  initial: Login;
  problem: string | null;
  onChange: (login: Login) => void;
}): JSX.Element {
  const [login, setLogin] = React.useState(props.initial);
  const field = (name: keyof Login, label: string, placeholder: string) => (
    <label className="aq-Field">
      {label}
      <input
        type={name === 'key' ? 'password' : 'text'}
        autoComplete="off"
        spellCheck={false}
        placeholder={placeholder}
        value={login[name] ?? ''}
        onChange={event => {
          const changed = { ...login, [name]: event.target.value };
          setLogin(changed);
          props.onChange(changed);
        }}
      />
    </label>
  );
  return (
    <div className="aq-SizeForm">
      {field('url', 'Address', 'https://gpu1:8765')}
      {field('key', 'Key', 'from your administrator')}
      {field('ca_file', 'Certificate file', 'only if your team made its own')}
      {props.problem && <Notice kind="error" text={props.problem} />}
    </div>
  );
}
